"""The `daybreak` command as a Spark application: `spark-submit [OPTIONS] submit.py convert CONFIG --day D`.

The session is spark-submit's, so the config's `spark` section does not apply.
"""

if __name__ == "__main__":
    from pyspark.sql import SparkSession

    from daybreak.cli.main import main

    with SparkSession.builder.appName("daybreak").getOrCreate():
        main()
