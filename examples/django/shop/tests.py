import json

from django.db import connection
from django.test import TestCase, TransactionTestCase

from . import hookrail
from .models import Order


def setUpModule():
    # Django has switched to the test database by now.
    hookrail.install_schema(connection, "--for-tests")


def published():
    with connection.cursor() as cursor:
        cursor.execute("SELECT action, key, data_text FROM hookrail.published")
        return [(action, key, json.loads(data)) for action, key, data in cursor.fetchall()]


def reset():
    with connection.cursor() as cursor:
        cursor.execute("SELECT hookrail.reset()")


class OrderTests(TestCase):
    """Each test runs in a transaction that is rolled back, and its events with it."""

    def test_an_order_publishes_an_event(self):
        order = self.client.post("/orders", {"customer": "ada", "seat": ["A1", "A2"]}).json()
        self.assertEqual(published(), [("order.placed", order["id"], {"customer": "ada", "seats": ["A1", "A2"]})])

    def test_an_order_that_is_rolled_back_publishes_nothing(self):
        self.client.post("/orders", {"customer": "ada", "seat": "A1"})
        reset()
        response = self.client.post("/orders", {"customer": "bob", "seat": ["A2", "A1"]})
        self.assertEqual(response.status_code, 409)
        self.assertEqual(Order.objects.count(), 1)
        self.assertEqual(published(), [])


class CommittedOrderTests(TransactionTestCase):
    """These tests commit. Django then empties its own tables, but not Hookrail's."""

    def setUp(self):
        self.addCleanup(reset)

    def test_only_the_first_order_for_a_seat_is_published(self):
        for customer in ["ada", "bob"]:
            self.client.post("/orders", {"customer": customer, "seat": "A1"})
        self.assertEqual([data["customer"] for _, _, data in published()], ["ada"])
