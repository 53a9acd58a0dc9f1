"""A classifier from its architecture's name and a file of weights: what timm's and torchvision's have in common."""

from typing import Any

from vlmbias.errors import InputError, refuse_unknown
from vlmbias.observers.checkpoints.finding import weights_digest
from vlmbias.observers.encoders.classifier import Classifier
from vlmbias.observers.encoders.preprocessing import Settings, narrowed, parse_preprocess, settle
from vlmbias.observers.encoders.weights_file import WeightsFile
from vlmbias.options import FOR_WEIGHTS_FILES, ModelOptions
from vlmbias.storage.files import user_path

# Under these names, training scripts keep the size of their images.
_SIZE_ARGUMENTS = ("input_size", "img_size", "image_size")
# A classifier is tested at many framings, and its library has a usual one. Only one normalisation is ever right.
_FRAMING = ("size", "resize_size", "crop_pct", "crop_mode", "interpolation")


class ClassifierFile(Classifier):
    """`name` is ARCH/FILE, or ARCH.TAG/FILE with the pretrained tag that the weights were tuned from."""

    own_options = (*Classifier.own_options, *FOR_WEIGHTS_FILES)

    def __init__(self, name: str, options: ModelOptions) -> None:
        model, _, file = name.partition("/")
        self.architecture, _, tag = model.partition(".")
        if not file:
            raise InputError(f"{self.backend}: takes an architecture and a file, as in {self.backend}:resnet50/my.pth.")
        known = self._architectures()
        refuse_unknown(f"{self.backend} architecture", [self.architecture], known)
        tags = narrowed(self._tags(), tag, self.architecture)
        self._given = parse_preprocess(options.preprocess, next(iter(tags.values())))
        self.file = WeightsFile(user_path(file), options.weights_entry)
        path = self.file.path
        super().__init__(f"{self.backend}:{self.architecture}/{path.resolve()}", weights_digest(path), options)
        self.trained_as = str(self.file.arguments.get("model")).partition(".")[0]
        # Some architectures differ only in their activation or strides, and would take each other's weights.
        if self.trained_as != self.architecture and self.trained_as in known:
            raise InputError(f"{path} was trained as {self.trained_as}, not {self.architecture}. Give that name.")
        if (head := self._head_weight()) not in self.file.tensors and not self._is_encoder_alone():
            raise InputError(
                f"{path} lacks {head}, and is no {self.architecture} of {self.backend} with a head. Give an encoder "
                "with no head as timm:ARCH/FILE, with that architecture's weights and no others. For a head of your "
                "own design, pass the loaded model to vlmbias.measure."
            )
        self.outputs = len(self.file.tensors.get(head, ()))
        spelling = f"{self.backend}:{self.architecture}.TAG/{path}"
        self.settings = settle(self._saved_settings() | self._given, tags, path, spelling, usual=_FRAMING)
        self._check_size()
        self.preprocessing = self.settings | self.file.choice
        self._read_head(self.outputs, self._saved_names())

    def _architectures(self) -> list[str]:
        raise NotImplementedError

    def _head_weight(self) -> str:
        """The name of the last layer's weight."""
        raise NotImplementedError

    def _is_encoder_alone(self) -> bool:
        """Whether the file holds the architecture without its head, and that can be run."""
        return False

    def _tags(self) -> dict[str, Settings]:
        """The preprocessing of each of the architecture's pretrained weights, the usual ones first."""
        raise NotImplementedError

    def _saved_settings(self) -> Settings:
        """What was saved with the file."""
        raise NotImplementedError

    def _create(self) -> tuple[Any, Any]:
        """The network with random weights, and its transform."""
        raise NotImplementedError

    def _saved_names(self) -> Any:
        return self.file.class_names

    def _check_size(self) -> None:
        """A convolutional network runs at any size, so nothing else would show a wrong one."""
        if "size" in self._given:
            return
        for name in _SIZE_ARGUMENTS:
            if isinstance(size := self.file.arguments.get(name), int) and size != self.settings["size"]:
                raise InputError(
                    f"{self.file.path} was trained with {name} {size}, and would be run at {self.settings['size']} px. "
                    "Say which is meant with --preprocess size=N."
                )

    def _build(self) -> Any:
        network, self._transform = self._create()
        self.file.load_into(network, self.architecture)
        return network.to(self.dtype)
