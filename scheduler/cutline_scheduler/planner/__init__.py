"""From a SQL query to the stages that answer it."""
