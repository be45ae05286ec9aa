"""The table of kinds: the one place where a kind's name leads to its code."""

from daybreak.config.models import ModelSettings, model_settings
from daybreak.models.base import ModelKind, NetworkKind
from daybreak.models.custom.kind import CustomKind
from daybreak.models.gdmix.kind import GdmixKind

NETWORKS = {
    "dlrm": NetworkKind("daybreak.models.dlrm:DLRM"),
    "dcnv2": NetworkKind("daybreak.models.dcnv2:DCNv2"),
    "custom": CustomKind(),
}
KINDS: dict[str, ModelKind] = {**NETWORKS, "gdmix": GdmixKind(NETWORKS)}


def kind_of(settings: ModelSettings) -> ModelKind:
    return KINDS[settings.kind]


def regressions() -> list[ModelSettings]:
    """List logistic or Poisson regressions with several penalties, the likeliest first: GDMix's fixed effect."""
    fixed = ({"l2": l2, "max_iterations": 100, "poisson": True} for l2 in (4, 1, 16))
    return [model_settings({"kind": "gdmix", "sweeps": 1, "fixed": each}) for each in fixed]
