"""`tallygate load`: read an export into the default source, all or nothing, guessing nothing.

    lines -> delimited or json_lines -> columns -> rows -> store

The first records of a file (its sample) settle its layout. Every record is then held to it.
"""
