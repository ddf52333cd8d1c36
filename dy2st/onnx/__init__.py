"""Export to ONNX, with control flow, lists and open sizes."""

from dy2st.onnx._export import export

__all__ = ["export"]
