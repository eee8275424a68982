"""The layout of a command's help: its examples, and then its options in groups."""

from typing import Any

# They use the files that `make demo` leaves.
EXAMPLES = {
    "fit": [
        "fit payments/ --label fraud --exclude p_true -o risk/",
        "fit flights/ --label 'arr_delay > 15' --features dep_delay,dest --model lda -o lda/",
    ],
    "predict": ["predict risk/ payments/ --keep txn_id --proba -o risks/"],
    "evaluate": ["evaluate late/ flights/ --where 'month >= 9' --require 'auc >= 0.85'"],
    "inspect": ["inspect payments/ --label fraud"],
    "show": ["show late/ --html late.html"],
    "decide": ["decide late/ flights/month=9/ --min-precision 0.8 -o strict/"],
    "update": ["update late/ flights/ --where 'month == 9' -o updated/"],
    "compare": ["compare payments/ --label fraud --features amount --models lda,tree"],
    "export": ["export late/ --check flights/month=12/ -o late.onnx"],
    "warmup": ["warmup"],
}

_COMMON = "Common options"
# An option that is in no group is a common one.
_GROUPS = {
    _COMMON: "label output models where exclude features model",
    "Rules with a guarantee": "min-precision min-recall max-alerts max-false-alarm confidence "
    "coverage per-class",
    "Other rules": "threshold priors error-weights minimax calibrate abstain-below",
    "Labels, weights and costs": "labels on positive weight class-weight costs",
    "Held-out rows": "holdout group folds seed",
    "Features": "categorical text hash derive bins cross time-parts max-levels hash-bits "
    "no-standardize",
    "Linear and Gaussian models": "l2 penalize-intercept max-passes tol random-features bandwidth "
    "shrinkage keep-summaries embedding",
    "Nearest neighbours": "k metric vote id index recall partition-rows partition-by-content "
    "work-dir",
    "Trees, boosting and networks": "trees leaves max-depth min-leaf learning-rate sample-rows "
    "hidden epochs loss",
    "Reading": "encoding table-version rows-along",
    "Running": "memory-limit workers scheduler",
    "Printing": "json report quiet help",
}


def write_help(command: Any, ctx: Any, formatter: Any) -> None:
    """Write what follows the command's usage and description."""
    with formatter.section("Example"):
        for example in EXAMPLES[command.name]:
            formatter.write(f"  streamclf {example}\n")
    places = [(title, f"--{name}") for title, names in _GROUPS.items() for name in names.split()]
    order = {flag: (index, title) for index, (title, flag) in enumerate(places)}

    def place(parameter: Any) -> tuple[int, str]:
        if parameter.param_type_name == "argument":
            return 0, "Arguments"
        return order.get(max(parameter.opts, key=len), (len(order), _COMMON))

    sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", *_GROUPS)}
    for parameter in sorted(command.get_params(ctx), key=place):
        title, (term, text) = place(parameter)[1], parameter.get_help_record(ctx)
        sections[title].append((parameter.metavar if title == "Arguments" else term, text))
    for title, records in sections.items():
        if records:
            with formatter.section(title):
                formatter.write_dl(records)
