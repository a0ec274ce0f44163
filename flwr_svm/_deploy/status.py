"""What a site may ask the server besides Flower's calls: how the study stands."""

from dataclasses import dataclass
from enum import StrEnum
from http import HTTPStatus

STATUS_PATH = "/v1/study/status"
CLOCK_HEADER = "flwr-svm-seconds-ahead"  # on the refusal of a site whose clock is off
OTHER_STUDY = HTTPStatus.CONFLICT  # refuses a site that signed for another invitation


class Stage(StrEnum):
    """How far the server has come."""

    WAITING = "waiting"  # for sites
    RUNNING = "running"
    STOPPED = "stopped"  # by an error, after which it can resume
    FINISHED = "finished"


@dataclass
class Status:
    """The answer.

    Attributes
    ----------
    invitation : str
        The fingerprint of the server's invitation.
    session : str
        New at each start of the server, whose SuperLink then knows no earlier node.
    stage : Stage
    """

    invitation: str
    session: str
    stage: Stage = Stage.WAITING
