"""For spark-submit: `spark-submit jobs/assign.py ARGUMENTS` is `mixclust assign ARGUMENTS`."""

import sys

from mixclust_spark.cli.main import main

if __name__ == "__main__":
    main(["assign", *sys.argv[1:]])
