"""Runs `export`: writes a model as an ONNX file, and first checks it on rows if asked to."""

from importlib.util import find_spec

from streamclf.errors import UsageError, listing
from streamclf.fitted.model import FittedModel
from streamclf.outputs.single_file import check_writable, write_file
from streamclf.results import JobLog, Result
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import RunOptions


def export(model: FittedModel, url: str, data: Selection | None, execution: RunOptions) -> Result:
    log = JobLog("export")
    if not url.lower().endswith(".onnx"):
        raise UsageError("The output is an ONNX file. Give it a name that ends in .onnx.")
    if not find_spec("onnx") or not (data is None or find_spec("onnxruntime")):
        raise UsageError("Export needs onnx and onnxruntime. Install streamclf[onnx].")
    from streamclf.export.check import check
    from streamclf.export.classifier import to_onnx
    from streamclf.export.columns import OTHER_NULL_TEXT

    check_writable(url)
    exported = to_onnx(model)
    if odd := [each.name for each in exported.inputs if each.kind == "text" and each.null_text]:
        log.warn(
            f"In {listing(odd)} the empty text is a value of its own, so give the graph the text "
            f"{OTHER_NULL_TEXT} for a null there."
        )
    checked = {} if data is None else check(model, exported, data, execution, log)
    write_file(url, content := exported.proto.SerializeToString())
    return log.result(
        {
            "inputs": [each.to_json() for each in exported.inputs],
            "outputs": [output.name for output in exported.proto.graph.output],
            "classes": model.classes.to_json(),
            "model_checksum": model.checksum,
            "bytes": len(content),
            **checked,
        }
    )
