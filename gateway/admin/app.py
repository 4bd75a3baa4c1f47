"""The admin listener's application."""

from starlette.applications import Starlette

from gateway.admin.metrics import metrics_route
from gateway.health import health_routes
from gateway.services import Services


def create_admin_app(services: Services) -> Starlette:
    return Starlette(routes=[*health_routes(lambda: services.ready), metrics_route(services)])
