"""Score all of a GDMix run's rows, by coordinate, once."""

from daybreak import progress
from daybreak.flow.candidate import Candidate
from daybreak.storage.artifacts import unique_name
from daybreak.storage.manifests import Manifest, once
from daybreak.timeline.portions import Portion
from daybreak.validation.row_scores import write_row_scores


class RowScores(Manifest):
    """GDMix's files, within the run's folder."""

    training: tuple[str, ...] = ()
    holdout: tuple[str, ...] = ()


def row_scores(candidate: Candidate) -> RowScores:
    config, split, folder = candidate.config, candidate.plan.split, candidate.folder / f"scores/{unique_name()}"

    def write(name: str, portions: list[Portion]) -> tuple[str, ...]:
        model, row_id = candidate.model_folder, config.model.row_id
        files = write_row_scores(candidate.cluster, config.work_location, portions, model, row_id, folder / name)
        return tuple(file.relative_to(candidate.folder) for file in files)

    def write_both() -> RowScores:
        with progress.timed(f"write each row's scores to {folder}"):
            return RowScores(training=write("training", split.training), holdout=write("holdout", split.holdout([])))

    is_gdmix = config.model.kind == "gdmix"
    return once(candidate.folder / "scores.json", RowScores, write_both) if is_gdmix else RowScores()
