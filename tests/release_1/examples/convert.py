"""usage: convert.py INPUT OUTPUT"""

import sys

import weightport

source, output = sys.argv[1:]
try:
    print("family:", weightport.detect(source).family)

    # One tensor at a time into our own memory...
    for name, array in weightport.load(source, target="transformers", framework="numpy").items():
        print(f"{name}: {array.nbytes} bytes")
    # ...or all of them into a file.
    weightport.convert(source, output, target="transformers")
except weightport.Error as error:
    sys.exit(str(error))
