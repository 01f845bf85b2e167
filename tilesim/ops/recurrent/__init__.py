"""Recurrent layers, as loops."""
