"""A production-minded Django site around the `views.py` in the working directory."""

import importlib
import sys
from wsgiref.simple_server import make_server

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import path

settings.configure(
    SECRET_KEY="for the test",
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["shop.example.com"],
    SECURE_SSL_REDIRECT=True,
    SECURE_PROXY_SSL_HEADER=("HTTP_X_FORWARDED_PROTO", "https"),
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
    ],
)
sys.path.append(".")
urlpatterns = [path("stripe/webhook/", importlib.import_module("views").stripe_webhook)]
server = make_server("127.0.0.1", int(sys.argv[1]), get_wsgi_application())
print("Django is up.", flush=True)
server.serve_forever()
