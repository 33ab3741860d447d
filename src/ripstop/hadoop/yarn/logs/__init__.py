"""Fetching what containers have written, from NodeManagers and from HDFS."""
