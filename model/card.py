"""The model card: what must travel with the weights for their output to mean something."""

from pydantic import BaseModel, ConfigDict, Field

from model.canvas import SizeWH


class Record(BaseModel):
    """Base of everything stored as JSON. A field that we do not know is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Label(Record):
    id: int
    name: str


class ModelCard(Record):
    labels: tuple[Label, ...] = Field(min_length=1)
    canvases_wh: tuple[SizeWH, ...] = Field(min_length=1)
