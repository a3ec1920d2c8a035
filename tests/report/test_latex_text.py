"""Text in LaTeX. Each spelling here compiles under pdfLaTeX with booktabs alone."""

import pytest
from models import model, samples

import proxsurr as ps

fit = model(*samples()).fit()


@pytest.mark.parametrize(
    ("typed", "spelled"),
    [
        ("ς ϵ ε ϕ", r"$\varsigma$ $\epsilon$ $\varepsilon$ $\phi$"),
        ("Τό λ", r"T$\acute{\mbox{o}}$ $\lambda$"),
        ("√n ∈ ∑", r"$\surd$n $\in$ $\sum$"),
        ("CO₂ m⁻³", r"CO\textsubscript{2} m\textsuperscript{$-$}\textsuperscript{3}"),
        ("a --- b ---- c", "a -{}-{}- b -{}-{}-{}- c"),
        ("?`a'' ,,", r"?\textasciigrave{}a'{}' ,{},"),
        ("β\u0302 x\u0304", r"$\hat{\beta}$ $\bar{\mbox{x}}$"),
        ("𝛽 1\u2009000", r"$\beta$ 1 000"),
        ("Wałęsa", r"Wał{\fontencoding{T1}\selectfont\k{e}}sa"),
        ("Jose\u0301's ½ € 中", "José's ½ € 中"),
    ],
)
def test_text_is_shown_as_typed(typed, spelled):
    table = ps.compare({typed: fit}, labels={"A": typed}, title=typed, notes=typed)
    assert table.as_latex().count(spelled) == 4
