from django.db import migrations

from shop import hookrail


def install(apps, schema_editor):
    # If the application connects as another role than its migrations, add "--grant" and that role.
    hookrail.install_schema(schema_editor.connection)


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]

    # Going back leaves the schema in place, since it may hold events that are not yet delivered.
    operations = [migrations.RunPython(install, migrations.RunPython.noop)]
