"""Django's settings are global, so tests share a bare set and override what they need."""

import django
from django.conf import settings


def configure_django():
    if not settings.configured:
        # With no apps installed, REST framework has no AnonymousUser to give.
        settings.configure(SECRET_KEY="test", REST_FRAMEWORK={"UNAUTHENTICATED_USER": None})
        django.setup()
