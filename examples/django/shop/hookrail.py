"""All that the application needs to know about Hookrail."""

import json
import subprocess

from django.core.serializers.json import DjangoJSONEncoder
from django.db import connection


def publish(repository, action, data, *, key=None, idempotency_key=None):
    """Publishes an event in the current transaction."""
    with connection.cursor() as cursor:
        # Without the casts, PostgreSQL finds no function for a key that is a UUID or an integer.
        cursor.execute(
            "SELECT hookrail.publish(%s, %s, %s, key => %s::text, idempotency_key => %s::text)",
            [repository, action, json.dumps(data, cls=DjangoJSONEncoder), key, idempotency_key],
        )


def install_schema(connection, *flags):
    """Creates or updates the schema `hookrail`, with the SQL of the installed `hookrail` program."""
    sql = subprocess.check_output(["hookrail", "migrate", "--print-sql", *flags], text=True)
    with connection.cursor() as cursor:
        # No parameters, not even an empty list: psycopg would then take each % for a placeholder.
        cursor.execute(sql)
