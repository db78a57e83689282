"""One plain function per asset, from store to store."""
