"""Running a job's tasks on threads, in child processes or on Ray, whatever the job is."""
