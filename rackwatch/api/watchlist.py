"""The watch list, and the training of its model."""

import threading
from typing import Any

from fastapi import APIRouter, HTTPException

from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store.watchlist import watch_list
from rackwatch.pipeline.workers.trends import run_trends, train_watch_list


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")
    training = threading.Lock()

    @router.get("/watchlist")
    def watchlist() -> dict[str, Any]:
        """The GPUs that look likeliest to fail, as last ranked."""
        stored = watch_list(service.store.database)
        return (stored or run_trends(service.store, service.site, now_ms()).rank()).to_dict()

    @router.post("/watchlist/train")
    def train() -> dict[str, Any]:
        """Fits a model on stored history, keeps it if it passes its test, and ranks afresh."""
        if not training.acquire(blocking=False):
            raise HTTPException(409, "a model is being trained already; wait for that")
        try:
            return train_watch_list(service.store, service.site, now_ms()).to_dict()
        finally:
            training.release()

    return router
