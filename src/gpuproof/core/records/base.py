"""What every record is."""

from pydantic import BaseModel, ConfigDict

FINITE = ConfigDict(allow_inf_nan=False)  # JSON has no NaN


class Record(BaseModel):
    """Something that a check measured."""

    model_config = FINITE
    kind: str
