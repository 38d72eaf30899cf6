"""Defaults that several packages share. No imports, so that `detr --help` can show them at once."""

MODEL = "facebook/detr-resnet-50"
MODEL_REVISION = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
THRESHOLD = 0.7
MAX_MEGAPIXELS = 256
