"""Spell text so that pdfLaTeX, with no further package, shows it as typed."""

# ruff: noqa: RUF001  (The look-alike characters are the subject here.)

import re
import unicodedata

_GREEK = "αβγδζηθικλμνξπρστυχψωΓΔΘΛΞΠΣΥΦΨΩ"
_LIKE_LATIN = dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΧ", "oABEZHIKMNOPTX", strict=True))
_SIGNS = """
    ε varepsilon  ϵ epsilon  φ varphi  ϕ phi  ς varsigma  ϑ vartheta  ϖ varpi  ϱ varrho  ∆ Delta
    ≥ geq  ⩾ geq  ≤ leq  ⩽ leq  ≈ approx  ≠ neq  ≡ equiv  ≅ cong  ≃ simeq  ∼ sim  ∝ propto
    ≪ ll  ≫ gg  ≺ prec  ≻ succ  ⊥ perp  ⟂ perp  ∣ mid  ∥ parallel  ∓ mp  ⋅ cdot  ∙ bullet
    ∗ ast  ⋆ star  ∘ circ  ⊕ oplus  ⊗ otimes  √ surd  ∞ infty  ∂ partial  ∇ nabla  ℓ ell
    ∑ sum  ∏ prod  ∫ int  ∈ in  ∉ notin  ∋ ni  ⊂ subset  ⊃ supset  ⊆ subseteq  ⊇ supseteq
    ∪ cup  ∩ cap  ∖ setminus  ∅ emptyset  ∀ forall  ∃ exists  ∧ wedge  ∨ vee  ⊤ top  ⋯ cdots
    ↔ leftrightarrow  ⇒ Rightarrow  ⇐ Leftarrow  ⇔ Leftrightarrow  ↦ mapsto  ↗ nearrow
    ↘ searrow  ⌊ lfloor  ⌋ rfloor  ⌈ lceil  ⌉ rceil  △ triangle
"""
_ACCENTS = {
    "\u0300": "grave",
    "\u0301": "acute",
    "\u0302": "hat",
    "\u0303": "tilde",
    "\u0304": "bar",
    "\u0305": "bar",
    "\u0307": "dot",
    "\u0308": "ddot",
}
# LaTeX's default font encoding lacks these.
_IN_T1 = {
    "ą": r"\k{a}",
    "Ą": r"\k{A}",
    "ę": r"\k{e}",
    "Ę": r"\k{E}",
    "į": r"\k{i}",
    "Į": r"\k{I}",
    "ų": r"\k{u}",
    "Ų": r"\k{U}",
    "ð": r"\dh",
    "Ð": r"\DH",
    "đ": r"\dj",
    "Đ": r"\DJ",
    "þ": r"\th",
    "Þ": r"\TH",
    "«": r"\guillemotleft",
    "»": r"\guillemotright",
    "‹": r"\guilsinglleft",
    "›": r"\guilsinglright",
    "„": r"\quotedblbase",
    "‚": r"\quotesinglbase",
}


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return "\\" + (name.lower() if letter.islower() else name.capitalize())


_MATHEMATICS = (
    {letter: _greek(letter) for letter in _GREEK}
    | {sign: f"\\{name}" for sign, name in re.findall(r"(\S) (\w+)", _SIGNS)}
    | {"−": "-", "′": "'", "″": "''", "⫫": r"\perp\!\!\!\perp"}
)
_SPELLINGS = (
    {sign: f"${command}$" for sign, command in _MATHEMATICS.items()}
    | _LIKE_LATIN
    | {letter: rf"{{\fontencoding{{T1}}\selectfont{name}}}" for letter, name in _IN_T1.items()}
    | {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "\u200b": "",
        # After a row's \\, these would start its options.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)
_SCRIPTS = {"<sub>": r"\textsubscript", "<super>": r"\textsuperscript"}
_RESTYLED = {"<font>", "<compat>", "<noBreak>", "<fraction>", "<wide>"}


def escaped(text: str) -> str:
    """Escape markup, and spell the characters at which pdfLaTeX would stop."""
    letters = re.findall(".[\u0300-\u036f]*", unicodedata.normalize("NFC", text))
    # Fonts join some runs into one glyph, as they do --- into a dash.
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(map(_letter, letters)))


def _letter(letter: str) -> str:
    """Spell one character with its accents."""
    if letter in _SPELLINGS:
        return _SPELLINGS[letter]
    base, *marks = list(unicodedata.normalize("NFD", letter))
    # LaTeX knows the accented Latin letters that are one character, but not others such as β̂.
    if marks and set(marks) <= set(_ACCENTS) and (len(letter) > 1 or base in _SPELLINGS):
        formula = _MATHEMATICS.get(base) or rf"\mbox{{{_letter(base)}}}"
        for mark in marks:
            formula = f"\\{_ACCENTS[mark]}{{{formula}}}"
        return f"${formula}$"
    if len(letter) > 1:
        return _letter(letter[0]) + letter[1:]
    style, *codes = unicodedata.decomposition(letter).split() or [""]
    plain = "".join(_letter(chr(int(code, 16))) for code in codes)
    if style in _SCRIPTS:
        return f"{_SCRIPTS[style]}{{{plain}}}"
    # It also knows all of Latin-1, and would lose a no-break space or a spacing accent.
    return plain if style in _RESTYLED and letter > "ÿ" else letter
