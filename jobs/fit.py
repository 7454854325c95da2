"""For spark-submit: `spark-submit jobs/fit.py ARGUMENTS` is `mixclust fit ARGUMENTS`."""

import sys

from mixclust_spark.cli.main import main

if __name__ == "__main__":
    main(["fit", *sys.argv[1:]])
