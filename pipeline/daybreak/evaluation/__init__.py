"""Score a holdout on Spark, measure the scores, and judge them at the gate."""
