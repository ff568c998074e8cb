import os

import dj_database_url
from django.core.management.utils import get_random_secret_key

# The shop has no sessions and signs nothing, so the key need not last.
SECRET_KEY = get_random_secret_key()
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.urls"
DATABASES = {"default": dj_database_url.parse(os.environ["DATABASE_URL"])}
