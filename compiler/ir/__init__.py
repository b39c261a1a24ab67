"""Expressions, loop trees and the algebra on them."""
