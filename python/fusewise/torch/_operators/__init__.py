"""Importing it fills the table."""

from fusewise.torch._operators import views as views
