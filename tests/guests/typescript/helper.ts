interface Order {
  customer?: { name: string };
}

export function explode(): string {
  const order: Order = {};
  if (!order.customer) throw new TypeError("the order has no customer");
  return order.customer.name;
}
