from django.db import IntegrityError, transaction
from django.http import JsonResponse
from django.views.decorators.http import require_POST

from . import hookrail
from .models import Order, Ticket


@require_POST
def place_order(request):
    customer, seats = request.POST.get("customer"), request.POST.getlist("seat")
    if not customer or not seats:
        return JsonResponse({"error": "customer and seat are required"}, status=400)
    try:
        with transaction.atomic():
            order = Order.objects.create(customer=customer)
            hookrail.publish("orders", "order.placed", {"customer": customer, "seats": seats}, key=order.id)
            # If a seat is taken, the order and its event roll back together.
            Ticket.objects.bulk_create(Ticket(seat=seat, order=order) for seat in seats)
    except IntegrityError:
        return JsonResponse({"error": "a seat is taken"}, status=409)
    return JsonResponse({"id": order.id}, status=201)
