from .loading import load_table as load_table
from .saved import load_certificate as load_certificate
from .saved import save_certificate as save_certificate
