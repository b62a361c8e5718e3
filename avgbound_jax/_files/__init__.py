"""Reading tables and archives as people save them, and saving certificates and votes."""
