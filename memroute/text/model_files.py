"""Finds an embedding model on this machine, or fetches it. A model without an ONNX file gets one built, once."""

import hashlib
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from memroute.errors import MemrouteError
from memroute.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL

TOKENIZER, SENTENCEPIECE, POOLING = "tokenizer.json", "sentencepiece.bpe.model", "1_Pooling/config.json"
GRAPHS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")

_WEIGHTS, _CONFIG = "model.safetensors", "config.json"
_REVISIONS = {
    DEFAULT_MODEL: "751bff37182d3f1213fa05d7196b954e230abad9",
    MULTILINGUAL_MODEL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
# Their files are known, so the hub is not asked for a list.
_FILES = {DEFAULT_MODEL: [GRAPHS[0], TOKENIZER], MULTILINGUAL_MODEL: [_CONFIG, _WEIGHTS, SENTENCEPIECE]}


class ModelError(MemrouteError):
    """A model cannot be fetched or loaded."""


def graph_in(folder: Path) -> Path | None:
    """None unless the folder has a tokenizer too."""
    graphs = (folder / name for name in GRAPHS if (folder / name).is_file())
    return next(graphs, None) if (folder / TOKENIZER).is_file() or (folder / SENTENCEPIECE).is_file() else None


def local_model(model: str, revision: str | None) -> Path | None:
    """The model's folder, if it is on this machine already."""
    if (folder := Path(model).expanduser()).is_dir():
        if graph_in(folder) or not (folder / _WEIGHTS).is_file():
            return folder
        weights = (folder / _WEIGHTS).stat()
        target = _built_folder(str(folder.resolve()), f"{weights.st_size} {weights.st_mtime_ns}")
        return _build(folder, target, SENTENCEPIECE if not (folder / TOKENIZER).is_file() else TOKENIZER)
    if model.startswith(("/", ".", "~")):
        raise ModelError(f"the embeddings settings name the folder {model}, which does not exist")
    from huggingface_hub.constants import HF_HUB_CACHE

    # A commit's place in the cache is documented, and the hub's client is slow to import.
    revision = revision or _REVISIONS.get(model)
    snapshot = Path(HF_HUB_CACHE, f"models--{model.replace('/', '--')}", "snapshots", revision or "main")
    for folder in (_built_folder(model, revision), snapshot):
        if graph_in(folder):
            return folder
    if revision and revision == _REVISIONS.get(model):
        return None
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(model, TOKENIZER, revision=revision)
    except ValueError as error:
        raise ModelError(f"{model} is neither a folder nor a model's name: {error}") from None
    return Path(found).parent if isinstance(found, str) and graph_in(Path(found).parent) else None


def fetch_model(model: str, revision: str | None) -> Path:
    """Download from Hugging Face into its cache, with its progress bar."""
    from huggingface_hub import constants, hf_hub_download

    revision = revision or _REVISIONS.get(model)
    # The hub's client has only this switch, for the whole process, so the host program's choice is put back.
    has_telemetry, constants.HF_HUB_DISABLE_TELEMETRY = not constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        files = _FILES.get(model) or _files_needed(model, revision)
        # The tokenizer comes last, because it marks the rest as there.
        folder = [Path(hf_hub_download(model, name, revision=revision)) for name in files][-1].parent
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise ModelError(
            f"{model} could not be fetched: {str(error).splitlines()[0] if str(error) else error!r}"
        ) from error
    finally:
        if has_telemetry:
            constants.HF_HUB_DISABLE_TELEMETRY = False
    return _build(folder, _built_folder(model, revision), files[-1]) if _WEIGHTS in files else folder


def _files_needed(model: str, revision: str | None) -> list[str]:
    from huggingface_hub import HfApi

    offered = {file.rfilename for file in HfApi().model_info(model, revision=revision, timeout=20).siblings or ()}
    graphs = [name for name in GRAPHS if name in offered]
    if not graphs and _WEIGHTS not in offered:
        raise FileNotFoundError(f"it has neither an ONNX file nor {_WEIGHTS}")
    return [*(graphs[:1] or [_CONFIG, _WEIGHTS]), *offered & {POOLING}, TOKENIZER]


def _built_folder(model: str, version: str | None) -> Path:
    from huggingface_hub.constants import HF_ASSETS_CACHE

    digest = hashlib.sha256(f"{model} {version}".encode()).hexdigest()[:12]
    return Path(HF_ASSETS_CACHE, "memroute", f"{Path(model).name}-{digest}")


def _build(source: Path, target: Path, tokenizer: str) -> Path:
    """The folder appears whole or not at all, so that a crash or a second process does no harm."""
    if graph_in(target):
        return target
    from memroute.text.bert_graph import build_graph  # onnx is slow to import, and needed only once

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent) as scratch:
            folder = Path(scratch, "model")
            (folder / POOLING).parent.mkdir(parents=True)
            build_graph(source / _WEIGHTS, source / _CONFIG, folder / GRAPHS[1])
            shutil.copyfile(source / tokenizer, folder / tokenizer)
            if (source / POOLING).is_file():
                shutil.copyfile(source / POOLING, folder / POOLING)
            folder.rename(target)
    except Exception as error:  # safetensors' errors share no narrower base
        if not graph_in(target):
            raise ModelError(f"the model in {source} cannot be converted to ONNX: {error}") from error
    return target
