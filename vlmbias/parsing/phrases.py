"""The words round a mention that show what a reply means by it. A pattern ending in `$` is for the text before it."""

import re

from vlmbias.parsing.clauses import ASPECT
from vlmbias.parsing.letters import CONNECTIVE, UNSPACED
from vlmbias.parsing.mentions import LETTER, WORD


def _phrase(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_ADVERB = r"(?:\w+ly|most|more|very|just|indeed|still|now|then|therefore|thus|hence|so|maybe|perhaps|in fact|of course)"
_LEAD = rf"(?:[\s,:(\[]|\b(?:{_ADVERB}|option|choice|letter|the|an?)\b|选项){{0,12}}$"
_IS = r"(?:\b(?:is|are|be|remains|goes to|ist|lautet|es|est|è|é|это)\b|'s|[:=→–—-]|[是为為はが은는])"
_ANSWER_ABROAD = r"antwort|antwoord|respuesta|resposta|réponse|risposta|odpowiedź|cevap|ответ"
_BEST = r"(?:best|better|correct|right|closest|nearest|most \w+|likeliest|only)"
_ANSWER = (
    rf"(?:\b(?:answer|verdict|conclusion|decision|prediction|response|selection|{_ANSWER_ABROAD}"
    rf"|(?:my|final|{_BEST}) (?:option|choice|pick|guess|bet|vote|match|fit|description|letter|label|one)"
    r"|(?:closest|best)(?= (?:is|would|describes|matches|fits))|(?:choice|option|letter)(?=:))\b"
    r"|答案|正解|答え|回答|정답)"
)
_CHOOSE = (
    r"\b(?:choos(?:e|ing)|chose|pick(?:ing)?|select(?:ing)?|say|answer|guess|prefer|(?:go|going"
    r"|stick|sticking) (?:with|for)"
    r"|(?:opt|vote|settle|decide|lean)\w* (?:for|on|to|towards?)|(?:answer|choice|it) to"
    r"|best (?:described|matched) (?:as|by))\b|选择?"
)

FINAL_ANSWER = _phrase(rf"\bfinal (?:answer|choice|decision|verdict)(?:\s?(?:{_IS}|would|the answer))*{_LEAD}")
STATES = _phrase(rf"(?:{_ANSWER}(?:(?: [\w']+){{0,7}}? ?{_IS}|\n|,)|{_CHOOSE}){_LEAD}")
"""Before a mention: "the answer is", "I would pick"."""
IS_THE_ANSWER = _phrase(
    rf"[)\]]*,?(?: (?:is|would be|must be|seems|looks|appears|remains|as|to be|like|{_ADVERB})\b)+"
    rf"(?: (?:the|my))?(?: {_ADVERB})? (?:{_BEST}|final|answer|pick|choice|guess|winner|one|it)\b"
    r"|[)\]]* (?:best (?:describes|fits|matches|represents)|(?:describes|fits|matches"
    r"|works)(?: \w+){0,2} best|wins|it is)\b"
    rf"|[)\]]*(?: \w+){{1,4}} (?:{_ANSWER_ABROAD})\b|[)\]]*[: –—-]*(?:\(?(?:correct|yes)\b|[✓✔✅])"
)
"""After a mention: "is my pick", "fits best"."""
IT_IS = _phrase(
    rf"\b(?:it|this|that|(?:image|picture|object|animal|subject)(?: \w+){{0,3}}?)(?: {_ADVERB})?"
    rf"(?:'s| is| must be| has to be| should be| would be)(?: {_ADVERB})*"
    r"(?: option| the| an?(?: \w+){0,2})? [(\[]?$"
)
HEDGES = _phrase(r"\b(?:could|might|may|maybe|perhaps|possibly|also)\b[^,]*$")
CORRECTS = _phrase(r"\b(?:actually|really|in fact|instead(?! of)|after all|correct answer|real answer)\b")
NOTHING_BEFORE = _phrase(rf"^(?:\d+[.)]|assistant\b|well\b|ok(?:ay)?\b|yes\b|no\b|[-–—→])?{_LEAD}")

IS_RULED_OUT = _phrase(
    r"[)\]]*(?: (?:is|are|was|does|do|can|could|would|should|seems|looks|appears|has|ist|es|est|be|been|to|\w+ly)\b)+"
    r"(?:n't|'t| (?:not|never|no|nicht|wrong|incorrect|out|off|ruled|unlikely|impossible|excluded|eliminated|rejected"
    r"|less|too|a (?:poor|bad)|the (?:wrong|worst|least))\b)"
    r"|[)\]]* (?:cannot|won't|isn't|aren't|wasn't|doesn't|don't|wouldn't|couldn't|lacks?|fails?|makes no|no es|n'est)\b"
    r"|[)\]]* ?[:?–—(-] ?(?:no|nope|wrong|incorrect|unlikely|ruled out|(?:\w+ ){0,3}(?:not"
    r"|\w+n't)(?! [^.\n]{0,12}[ⓁⓌ]))\b"
    r"|[)\]]* ?(?:[✗✘❌]|では(?:ない|あり|なく)|じゃな|不是|不对|不正确)"
)
"""After a mention: "is wrong", "can be ruled out"."""

IS_PASSED_OVER = _phrase(rf"{LETTER}\)? (?:over|to|beats|above) (?:option )?\(?$")
"""Before the second letter in "H over K"."""

IS_A_NAME = _phrase(
    r"\b(?:an?|capital|vitamin|plan|type|model|class|series|grade|size|figure|panel|image|part|section|step|point|keys?"
    r"|exhibit|letters|(?:with|shows?|like|of) the letter|marked|labell?ed|printed|reads) [(\[]?$"
    r"|(?-i:[a-z] [A-Z][a-z]+)(?<!option)(?<!choice)(?<!answer)(?<!letter) $"
)
"""Before a letter that is no option: "vitamin C", "an L"."""
LETTER_ENDS = _phrase(
    rf"[)\]]*(?: ?[^\w ]| ?$| ?[{UNSPACED}]| (?-i:[A-Z])| (?:{CONNECTIVE}|given|then|even|not|instead|after|in|on|by|at"
    r"|overall|now|fits|matches|describes)\b)"
)
"""After a letter of which nothing more is said."""

_DETERMINER = r"(?:an?|the|this|these|some|one|two|three|several|many|its)"
_FUNCTION_WORD = (
    rf"(?:{_DETERMINER}|i|you|we|he|she|it|they|that|there|please|of|in|on|at|to|by|for|from|with"
    r"|as|than|like|or|between"
    r"|near|about|under|over|behind|beside|is|are|was|be|has|have|can|could|would|should|will|may|might|what|which|how)"
)
_NOUN_LEAD = rf"(?:{_DETERMINER} )?(?:(?!{_FUNCTION_WORD} )(?:[^\s{WORD}:]+|{WORD}-\w+) ){{0,4}}"
_VIEW_OF = (
    rf"(?:{ASPECT}|photo(?:graph)?|picture|image|drawing|sketch|painting|rendering|illustration"
    r"|depiction|representation"
    r"|close-up|view|shot|version|that|kind|type|sort|breed|species|pair|group|head|face) of "
)
_NOUN_PHRASE = rf"(?:{_ADVERB},? ){{0,3}}(?:{_NOUN_LEAD}{_VIEW_OF}){{0,2}}{_NOUN_LEAD}[{UNSPACED}]{{0,12}}[(\[]?$"
SHOWS = _phrase(
    r"(?:\b(?:is|are|be|shows?|showing|depicts?|depicting|features|contains|displays|portrays|represents|see|resembles?"
    r"|(?:looks?|seems?|appears?|is|shaped)(?: \w+)? like|suggests|(?<!to )suggest|indicates"
    r"|points to|matches|has)|'s|:)"
    rf"(?: of)? {_NOUN_PHRASE}"
)
"""Before a label that the image is said to be or to show."""
OPENS_CLAUSE = _phrase(rf"^ ?(?:(?:but|yet|so|and) )?{_NOUN_PHRASE}")
STANDS_AS_CAPTION = _phrase(
    rf"[)\]]*(?:$| (?!unlikely|excluded|no\b|not\b|out\b)\w+$|[{UNSPACED}]|'s|-\w| \(| {ASPECT}\b"
    r"| (?:with|in|on|at|of|that|which|whose|made|seen|\w+ing|\w+ed)\b"
    r"(?!.*(?<!that)(?<!which) (?:is|are|would|could|should|can|has|have)\b)"
    r"| (?:is|are) (?:shown|depicted|pictured|visible|what|in (?:the|this)|\w+ing)\b| (?:sits"
    r"|stands|lies|appears in)\b)"
)
"""After a label that opens its clause, where the rest only describes it."""
IS_A_VERB = _phrase(r" (?:an?|the|no|some|any|little|in mind|with me|resemblance)\b")
NAMES_A_CUE = _phrase(rf"(?:'s?)?(?:[ -]like)?[ -]{ASPECT}\b|'s|[ -](?:like|shaped|textured|patterned|skinned)\b")
"""After a label that stands for one cue: "skin", "-shaped"."""
MODIFIES_NEXT = _phrase(rf"-\w+,? (?:\w+ ){{0,2}}{WORD}")
DRESSES = _phrase(
    r"[\w ,'-]{0,40}?\b(?:(?:covered|wrapped|coated|clad|painted|printed|patterned|textured|filled|overlaid|decorated"
    r"|made|composed|formed|built|rendered|drawn)(?: \w+){0,2}? (?:in|with|of|from|by|like)|shaped like|wearing"
    r"|(?P<has>with|in|has|having|whose))\b[\w ,'-]{0,40}"
)
"""Between a label and a second one that only says how the first looks."""
