"""A Django project with the usual middleware, sessions, CSRF and ATOMIC_REQUESTS."""

from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from django.http import FileResponse, HttpResponse, JsonResponse, StreamingHttpResponse
from django.middleware.csrf import get_token
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from tests.support.processes import eventually

settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    DATABASES={
        "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db", "ATOMIC_REQUESTS": True}
    },
    MIDDLEWARE=[
        "django.middleware.gzip.GZipMiddleware",
        f"{__name__}.peek",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "onceward.django.IdempotencyMiddleware",
    ],
    DATA_UPLOAD_MAX_MEMORY_SIZE=100_000,
    # The same file as the project's own tables, which has one writer at a time.
    ONCEWARD={"url": "sqlite:///db"},
)
django.setup()
call_command("migrate", verbosity=0)

from django.contrib import auth  # noqa: E402
from django.contrib.auth.models import Group, User  # noqa: E402
from django.core.asgi import get_asgi_application  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402


def peek(get_response):
    """A middleware that only blocks, and reads what the query names."""

    def middleware(request):
        getattr(request, request.GET.get("peek", "path"))
        return get_response(request)

    return middleware


def sign_in(request, name):
    auth.login(request, User.objects.get_or_create(username=name)[0])
    return HttpResponse(get_token(request))


def pay(request):
    row = Group.objects.create(name=str(Group.objects.count()))
    if "fail" in request.GET:
        raise RuntimeError
    sizes = [file.size for file in request.FILES.values()]
    return JsonResponse({"row": row.name, "form": request.POST.dict(), "files": sizes})


@csrf_exempt
def slow(request, kind):
    Path(f"{kind}-entered").touch()
    eventually(Path(f"{kind}-may-end").exists, 60)
    return (StreamingHttpResponse if kind == "stream" else HttpResponse)(iter([b"a", b"b", b"c"]))


urlpatterns = [
    path("slow/<kind>", slow),
    path("sign-in/<name>", sign_in),
    path("pay", pay),
    path("api/pay", csrf_exempt(pay)),
    path("file", csrf_exempt(lambda request: FileResponse(open(__file__, "rb")))),  # noqa: SIM115
    path("rows", lambda request: HttpResponse(Group.objects.count())),
]
wsgi, asgi = get_wsgi_application(), get_asgi_application()
