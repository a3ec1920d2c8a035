"""Which estimator to choose: the outcome is curved in S, and the formula may miss that."""

import proxsurr as ps

data = ps.datasets.simulate_gaussian(5000, 5000, curvature=0.25)


def model(formula):
    return ps.ProximalSurrogateIndex.from_formula(
        formula,
        instruments="Z",
        treatment="A",
        effect="A * (X + I(X**2))",
        experimental=data.experimental,
        observational=data.observational,
    )


straight, curved = model("Y ~ S + X | W"), model("Y ~ S + I(S**2) + X | W")
fits = {
    "Linear, h wrong": straight.fit(),
    "Linear, h right": curved.fit(),
    "MR, both wrong": straight.fit_crossfit(),
    "MR, q right": straight.fit_crossfit(surrogate_link="log"),
    "MR, kernels": straight.fit_crossfit(bridges=ps.KernelBridge()),
}
print(f"The true effect is {data.true_effect:.2f}.\n")
print(
    ps.compare(fits)
    .as_frame()
    .set_index("model")[["estimate", "se", "ci_lower", "ci_upper"]]
    .round(3)
)
print("\nWhen the four cross-fitted estimates disagree, a bridge is wrong. Here it is h:\n")
print(fits["MR, q right"].summary())
