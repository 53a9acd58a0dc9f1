import pytest

from vlmbias import InputError
from vlmbias.prompts import prompts_as_toml, resolve_prompts


def test_the_published_question():
    (neutral,) = resolve_prompts()
    assert neutral.wording("letter").with_options(["airplane", "bear"]) == (
        "Which option best describes the image?\nA. airplane\nB. bear\n"
        "Answer with the option's letter from the given choices directly."
    )


def test_the_published_sweep_and_ablations():
    assert len(resolve_prompts(sets=["synonyms"])) == 2 + 12 + 16 - 1  # "pattern" stands for both cues
    _, bare, photo = (p.wording("text").with_options(["cat"]) for p in resolve_prompts(sets=["vqa-ablations"]))
    assert bare.startswith("A. cat\n")
    assert "\nA. a photo of a cat\n" in photo


def test_a_cue_is_called_by_its_phrase():
    (low,) = resolve_prompts(["low"], phrases={"low": "blurry, coarse object"})
    assert low.wording("letter").instruction == "Identify the primary blurry, coarse object in the image."


def test_free_text():
    bare, opened, template = resolve_prompts(["What is {0} it?", "What is behind? => A pattern of", "a toy {label}"])
    assert bare.wording("label").opening == "The object is a"
    assert bare.wording("letter").with_options(["{x}"]).startswith("What is {0} it?\nA. {x}\n")
    assert (opened.wording("label").instruction, opened.wording("label").opening) == ("What is behind?", "A pattern of")
    assert template.wording("zero-shot").templates == ("a toy {label}",)
    with pytest.raises(InputError, match="only for label, reasoned, caption"):
        opened.wording("letter")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_as_editors_save_it(tmp_path, encoding):
    file = tmp_path / "mine.txt"
    file.write_bytes("# tried first\r\ntexture\r\n\r\n  Décris l'image. \r\n".encode(encoding))
    assert [prompt.name for prompt in resolve_prompts(sets=[file])] == ["texture", "Décris l'image."]


def test_prompts_survive_being_written(tmp_path):
    prompts = resolve_prompts(["neutral", "photo", 'Say "it"\nnow. => It is a'])
    (tmp_path / "saved.toml").write_text(prompts_as_toml(prompts))
    assert resolve_prompts(sets=[tmp_path / "saved.toml"]) == prompts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no prompt"),
        ("[a", "mine.toml"),
        ("a = 3", "must be a text or a table"),
        ('[a]\ninstructon = "x"', "Did you mean 'instruction'"),
        ("[a]\ninstruction = 3", "instruction: Input should be a valid string"),
        ('[a]\nletter.opening = "x"', "letter is a table with only"),
        ('[a]\ntemplates = ["a photo"]', "lacks {label}"),
        ('instruction = "x"\nopening = "y"', "needs a name"),
        ('neutral = "Something else"', "Two different prompts"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve_prompts(["neutral"], [tmp_path / "mine.toml"])


@pytest.mark.parametrize("text", ["textrue", "Shape", "nuetral", "mine.txt", "synonyms", " "])
def test_a_slip_is_not_taken_for_a_prompt(text):
    with pytest.raises(InputError):
        resolve_prompts([text])
