"""Community detection on Spark, and conversion to GraphFrames."""
