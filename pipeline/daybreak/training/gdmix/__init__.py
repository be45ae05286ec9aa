"""GDMix on the ranks of a job, and in the export."""
