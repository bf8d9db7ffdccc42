"""COPY and tables: tasks stage files, and the scheduler commits them, once for each job."""
