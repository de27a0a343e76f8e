"""Importing it fills the table."""

from fusewise.torch._operators import activations as activations
from fusewise.torch._operators import arithmetic as arithmetic
from fusewise.torch._operators import batch_norm as batch_norm
from fusewise.torch._operators import fills as fills
from fusewise.torch._operators import foreach as foreach
from fusewise.torch._operators import gathers as gathers
from fusewise.torch._operators import joins as joins
from fusewise.torch._operators import losses as losses
from fusewise.torch._operators import norms as norms
from fusewise.torch._operators import pads as pads
from fusewise.torch._operators import pooling as pooling
from fusewise.torch._operators import products as products
from fusewise.torch._operators import reductions as reductions
from fusewise.torch._operators import scatters as scatters
from fusewise.torch._operators import sorts as sorts
from fusewise.torch._operators import views as views
