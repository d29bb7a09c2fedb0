"""Run folders: everything that an experiment stores."""
