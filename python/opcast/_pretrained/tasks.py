"""The tasks, under optimum's names, and the task that a model's config implies."""

from __future__ import annotations

import difflib
from dataclasses import dataclass
from typing import Any

from .._errors import UsageError

WITH_PAST = "-with-past"


@dataclass(frozen=True)
class Task:
    name: str
    heads: tuple[str, ...]
    """What follows "AutoModelFor" in the classes of transformers that load such a model."""
    outputs: tuple[str, ...] = ("logits",)
    """If the model returns none of these, all its tensors are kept."""
    generates: bool = False


_CLIP_OUTPUTS = ("logits_per_image", "logits_per_text", "text_embeds", "image_embeds")
FEATURE_EXTRACTION = Task("feature-extraction", ("",), ("last_hidden_state",))

# A class can serve several tasks. The first one here is its own.
_TASKS = (
    Task("automatic-speech-recognition", ("SpeechSeq2Seq", "CTC"), generates=True),
    Task("text2text-generation", ("Seq2SeqLM",), generates=True),
    Task("fill-mask", ("MaskedLM",)),
    Task("text-generation", ("CausalLM",), generates=True),
    Task("image-to-text", ("ImageTextToText",), generates=True),
    Task("text-classification", ("SequenceClassification",)),
    Task("token-classification", ("TokenClassification",)),
    Task("question-answering", ("QuestionAnswering",), ("start_logits", "end_logits")),
    Task("image-classification", ("ImageClassification",)),
    Task("video-classification", ("VideoClassification",)),
    Task("audio-classification", ("AudioClassification",)),
    Task("audio-frame-classification", ("AudioFrameClassification",)),
    Task("audio-xvector", ("AudioXVector",), ("logits", "embeddings")),
    Task("object-detection", ("ObjectDetection",), ("logits", "pred_boxes")),
    Task("semantic-segmentation", ("SemanticSegmentation",)),
    Task("image-segmentation", ("ImageSegmentation",), ("logits", "pred_boxes", "pred_masks")),
    Task("depth-estimation", ("DepthEstimation",), ("predicted_depth",)),
    Task("image-to-image", ("ImageToImage",), ("reconstruction",)),
    Task("zero-shot-image-classification", ("ZeroShotImageClassification",), _CLIP_OUTPUTS),
    FEATURE_EXTRACTION,
)
_SYNONYMS = {
    "default": "feature-extraction",
    "image-feature-extraction": "feature-extraction",
    "sentence-similarity": "feature-extraction",
    "sentiment-analysis": "text-classification",
    "zero-shot-classification": "text-classification",
    "summarization": "text2text-generation",
    "translation": "text2text-generation",
}


def named_task(name: str) -> Task:
    plain = name.removesuffix(WITH_PAST)
    for task in _TASKS:
        if task.name == _SYNONYMS.get(plain, plain) and (task.generates or plain == name):
            return task
    known = [task.name for task in _TASKS]
    known += [task.name + WITH_PAST for task in _TASKS if task.generates]
    close = difflib.get_close_matches(name, known, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"the tasks are {', '.join(known)}"
    raise UsageError(f"unknown task {name!r}; {hint}")


def _auto_class(head: str) -> Any:
    import transformers

    return getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel")


def _classes_for(head: str, config: Any) -> list[Any]:
    """The model classes with this head that take such a config."""
    auto = _auto_class(head)
    if remote := getattr(config, "auto_map", {}).get(auto.__name__):
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        # `auto_map` is emptied unless the user trusts the repository's code.
        return [get_class_from_dynamic_module(remote, config.name_or_path)]
    found = auto._model_mapping.get(type(config), ())
    return list(found) if isinstance(found, tuple | list) else [found]


def tasks_for(config: Any) -> list[Task]:
    return [task for task in _TASKS if any(_classes_for(head, config) for head in task.heads)]


def task_of_class(name: str, config: Any) -> Task:
    for task in _TASKS:
        if any(c.__name__ == name for head in task.heads for c in _classes_for(head, config)):
            return task
    return FEATURE_EXTRACTION


def choose_class(task: Task | None, config: Any) -> tuple[Task, Any]:
    """Without a task, it is that of the class which saved the model."""
    import transformers

    saved_as = (config.architectures or [""])[0]
    chosen = task or task_of_class(saved_as, config)
    classes = [c for head in chosen.heads for c in _classes_for(head, config)]
    if task is None and saved_as and not any(c.__name__ == saved_as for c in classes):
        # Such as T5EncoderModel, which no automatic class loads.
        own = getattr(transformers, saved_as, None)
        if isinstance(own, type) and issubclass(own, transformers.PreTrainedModel):
            return chosen, own
    if not classes:
        possible = [other.name for other in tasks_for(config)]
        raise UsageError(
            f"transformers has no {config.model_type} model for {chosen.name}; its tasks are "
            f"{', '.join(possible) or 'unknown, so load it yourself and use opcast.export'}"
        )
    return chosen, next((c for c in classes if c.__name__ == saved_as), classes[0])
