"""A Django application with a known workload: `python django_shop.py SOCKET_DIR create|serve`."""

import random
import sys

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection, models

PRODUCTS, USERS, REQUESTS = 16000, 400, 1200
database = {"ENGINE": "django.db.backends.postgresql", "NAME": "app", "USER": "postgres", "HOST": sys.argv[1]}
settings.configure(
    DATABASES={"default": database},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
)
django.setup()
User, Session = apps.get_model("auth.User"), apps.get_model("sessions.Session")


class Shop(models.Model):
    class Meta:
        abstract = True
        app_label = "shop"


class Product(Shop):
    name = models.CharField(max_length=80)
    description = models.TextField()


class Stock(Shop):
    count = models.IntegerField()


class Warehouse(Shop):
    address = models.TextField()


class Order(Shop):
    warehouse = models.ForeignKey(Warehouse, models.PROTECT)


def create():
    call_command("migrate", verbosity=0)
    with connection.schema_editor() as editor:
        for model in (Product, Stock, Warehouse, Order):
            editor.create_model(model)
    # Descriptions of very different lengths. The longest are compressed.
    Product.objects.bulk_create(
        Product(name=f"Product {n}", description="word " * (n * 7 % 500)) for n in range(PRODUCTS)
    )
    Stock.objects.bulk_create(Stock(count=100) for _ in range(1000))
    Warehouse.objects.bulk_create(Warehouse(address="Street " * 20) for _ in range(1000))
    User.objects.bulk_create(User(username=f"user{n}") for n in range(USERS))
    Session.objects.bulk_create(Session(f"key{n}", "secret" * 30, "2100-01-01T00:00Z") for n in range(USERS))
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")


def serve():
    dice = random.Random(1)
    for request in range(REQUESTS):
        user = dice.randrange(USERS)
        Session.objects.get(session_key=f"key{user}", expire_date__gt="2020-01-01T00:00Z")
        User.objects.get(pk=user + 1)
        User.objects.filter(pk=user + 1).exists()
        Product.objects.in_bulk(dice.sample(range(1, PRODUCTS + 1), 32))
        stock = Stock.objects.get(pk=request % 1000 + 1)
        stock.count -= 1
        stock.save()
        order = Order.objects.create(warehouse_id=stock.pk)
        Order.objects.select_related("warehouse").get(pk=order.pk)


{"create": create, "serve": serve}[sys.argv[2]]()
