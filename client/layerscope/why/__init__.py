"""Asking why: steering a pass, explaining its target, and finding where numbers go wrong or apart."""
