"""What `batchmill init FILE` says of multiple-choice questions, whose recipe needs more than that file."""

from batchmill.errors import InputError
from batchmill.guessing.guess import Look


def refuse_questions(look: Look) -> None:
    """Or they would pass for texts to classify, and a model would learn each key without seeing the choices."""
    stem, choices = look.named("question.stem"), look.named("question.choices")
    if stem and choices and choices.holds(list):
        raise InputError(
            "The rows are multiple-choice questions. The kind `graph_qa` reads those as `statements`, and also needs "
            "their `graphs`, or a knowledge graph in `triples`. Start from its example: batchmill init graph_qa"
        )
