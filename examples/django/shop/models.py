import uuid

from django.db import models


class Order(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    customer = models.TextField()


class Ticket(models.Model):
    """Each seat can be sold once."""

    seat = models.TextField(primary_key=True)
    order = models.ForeignKey(Order, on_delete=models.CASCADE)
