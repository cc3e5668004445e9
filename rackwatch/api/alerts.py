"""Alertmanager's webhook."""

from fastapi import APIRouter

from rackwatch.pipeline.service import Service


def routes(service: Service) -> APIRouter:
    return APIRouter(prefix="/api/v1")
