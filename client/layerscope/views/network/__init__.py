"""Sheets that set many layers side by side, and the histogram of one."""
