"""A long-term effect from simulated data, where the truth is known."""

import proxsurr as ps

# The experiment has A, S, X and W. The observational sample has Y, S, X, W and Z.
# An unobserved U drives both S and Y; W and Z are noisy measures of it.
data = ps.datasets.simulate_gaussian(5000, 5000)
design = {
    "treatment": "A",
    "effect": "A + X",
    "experimental": data.experimental,
    "observational": data.observational,
}
standard = ps.ProximalSurrogateIndex.from_formula("Y ~ S + X", **design).fit()
proximal = ps.ProximalSurrogateIndex.from_formula("Y ~ S + X | W", instruments="Z", **design).fit()

print(f"True effect     {data.true_effect:.3f}")
for name, result in {"Standard index": standard, "Proximal index": proximal}.items():
    print(f"{name}  {result.params['A']:.3f}  (SE {result.bse['A']:.3f})")
print()
print(proximal.summary())
