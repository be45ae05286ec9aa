"""The `daybreak` command as a Spark application: `spark-submit [OPTIONS] submit.py convert CONFIG --day D`.

The session is spark-submit's, so the config's `spark` section does not apply.
"""

if __name__ == "__main__":
    import sys
    from contextlib import nullcontext

    from pyspark.sql import SparkSession

    from daybreak.cli.main import main

    # These need Spark only if encode has not been run, and must not hold executors while training.
    is_lazy = sys.argv[1:2] in (["shard"], ["train"])
    with nullcontext() if is_lazy else SparkSession.builder.appName("daybreak").getOrCreate():
        main()
