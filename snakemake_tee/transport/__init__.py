"""Carries opaque messages between a cluster's nodes and the owner's broker. It is trusted with nothing."""
